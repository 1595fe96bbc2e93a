-- Applies the reconciler's transitions. An entry whose version changed since it was read is skipped.
-- KEYS   slots, reserved, revoked, released, extra, meta
-- ARGV   a unique token; the allocation time up to which released slots are deleted; then
--        transition, id and version for each entry
-- Reply  the number of slots that became available
local slots, reserved, revoked, released, extra, meta = unpack(KEYS)
local token, released_count = ARGV[1], 0

-- Returns the allocation time, or false if `member` does not exist.
local function rename_slot(member, new_member)
  local allocated_ms = redis.call('ZSCORE', slots, member)
  if allocated_ms then
    redis.call('ZREM', slots, member)
    redis.call('ZADD', slots, allocated_ms, new_member)
  end
  return allocated_ms
end

redis.call('ZREMRANGEBYSCORE', released, '-inf', ARGV[2])
for i = 3, #ARGV, 3 do
  local transition, id, version = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local placeholder = '\255' .. id  -- Bytes 254 and 255 do not occur in UTF-8, so in no id.
  local key = (transition == 'keep' or transition == 'revoke') and reserved or revoked
  local is_current = redis.call('ZSCORE', key, id) == version
  if is_current and transition == 'revoke' then
    if redis.call('ZADD', revoked, 'NX', version, id) == 1 then
      redis.call('ZREM', reserved, id)
      rename_slot(id, placeholder)
    end
  elseif is_current then
    redis.call('ZREM', key, id)
    -- If the id has been given another slot, that one covers its case.
    if transition == 'restore' and not redis.call('ZSCORE', slots, id) then
      rename_slot(placeholder, id)
    elseif transition ~= 'keep' then
      local member = '\254' .. token .. ':' .. i
      local allocated_ms = rename_slot(placeholder, member)
      if allocated_ms then
        redis.call('ZADD', released, allocated_ms, member)
        released_count = released_count + 1
        if not redis.call('ZSCORE', slots, id) and redis.call('ZREM', extra, id) == 1 then
          redis.call('HDEL', meta, 'extra_shift')  -- allocate_slots.lua recomputes the backlog
        end
      end
    end
  end
end
if released_count > 0 then redis.call('HSET', meta, 'busy_until_stale', 1) end
return released_count

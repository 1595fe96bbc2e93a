-- Leases the urgent case with the highest gain or, if none is urgent, the highest of all.
-- KEYS   see queue.lua
-- ARGV   the actor, the lease duration in ms, the current time in ms, then ids to skip
-- Reply  {case, lease end}, or nil if no case is available
if not is_queue_intact() then return DAMAGED end
local actor, now_ms, wall_ms = ARGV[1], ARGV[3], get_wall_ms()
local skipped_ids = {}
for i = 4, #ARGV do skipped_ids[ARGV[i]] = true end

-- Each claim requeues a bounded number of expired leases and of newly urgent cases.
for _, id in ipairs(redis.call('ZRANGE', leases, '-inf', format_integer(wall_ms), 'BYSCORE', 'LIMIT', 0, 100)) do
  remove_from_queue(id)
  enqueue_case(id)
end
for _, id in ipairs(redis.call('ZRANGE', waiting_by_time, '-inf', now_ms, 'BYSCORE', 'LIMIT', 0, 50)) do
  redis.call('ZADD', urgent, redis.call('ZSCORE', gains, id), id)
  redis.call('ZREM', waiting, id)
  redis.call('ZREM', waiting_by_time, id)
end

local function find_best_case(queue_key)
  for _, id in ipairs(redis.call('ZRANGE', queue_key, 0, #ARGV + 16, 'REV')) do
    local deadline_ms = tonumber(redis.call('ZSCORE', open, id))
    if deadline_ms <= tonumber(now_ms) then
      remove_from_queue(id)
      local dropped_until = tonumber(redis.call('HGET', meta, 'dropped_until') or 0)
      redis.call('HSET', meta, 'dropped_until', format_integer(math.max(dropped_until, deadline_ms)))
    elseif not skipped_ids[id] then
      return id
    end
  end
end

local id = find_best_case(urgent) or find_best_case(waiting)
if not id then return nil end
local lease_end_ms = format_integer(wall_ms + tonumber(ARGV[2]))
remove_from_queue(id)
redis.call('ZADD', leases, lease_end_ms, id)
redis.call('HSET', holders, id, actor)
return {redis.call('HGET', cases, id), lease_end_ms}

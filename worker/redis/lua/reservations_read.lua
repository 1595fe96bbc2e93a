-- Lists the slots that the reconciler must compare with the cases in Kafka.
-- KEYS   slots, reserved, revoked, released
-- ARGV   the maximum number of entries in each list
-- Reply  {expired reservations, revocations}, each a list of {id, version, allocation time}. The
--        version is the entry's score. The allocation time is 0 if the slot no longer exists.
local slots, reserved, revoked = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')

local function list_entries(key, max_score, member_prefix)
  local range = redis.call('ZRANGE', key, '-inf', max_score, 'BYSCORE', 'LIMIT', 0, ARGV[1], 'WITHSCORES')
  local entries = {}
  for i = 1, #range, 2 do
    local allocated_ms = redis.call('ZSCORE', slots, member_prefix .. range[i]) or '0'
    entries[#entries + 1] = {range[i], range[i + 1], allocated_ms}
  end
  return entries
end

local now_ms = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))
return {list_entries(reserved, now_ms, ''), list_entries(revoked, '+inf', '\255')}

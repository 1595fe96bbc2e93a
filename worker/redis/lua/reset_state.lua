-- Empties the config map if it has lost a key, so that workers write their entries again.
-- KEYS   meta, state, stamps
-- ARGV   none
-- Reply  1 if the config map was emptied, else 0
local key_count = math.min(redis.call('HLEN', KEYS[2]), 1) + math.min(redis.call('HLEN', KEYS[3]), 1)
if key_count == 2 or (key_count == 0 and redis.call('HEXISTS', KEYS[1], 'revision') == 0) then return 0 end
redis.call('UNLINK', KEYS[2], KEYS[3])
redis.call('HDEL', KEYS[1], 'revision')
return 1

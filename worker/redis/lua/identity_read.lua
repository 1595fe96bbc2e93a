-- Reads which deployment this Redis is bound to.
-- KEYS   meta
-- ARGV   none
-- Reply  {format, identity, Redis id, ms since the last worker heartbeat or -1}
local stored, time = redis.call('HMGET', KEYS[1], 'format', 'identity', 'beat_ms'), redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
local idle_ms = stored[3] and math.max(now_ms - tonumber(stored[3]), 0) or -1
return {stored[1] or '', stored[2] or '', get_redis_id(KEYS[1]), idle_ms}

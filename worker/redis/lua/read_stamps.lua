-- Reads the key and the stamp of every configuration entry.
-- KEYS   meta, stamps
-- ARGV   none
-- Reply  {format, revision, time in ms, {key, stamp, ...}}
local stored, time = redis.call('HMGET', KEYS[1], 'format', 'revision'), redis.call('TIME')
local now_ms = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))
return {stored[1] or '', stored[2] or '', now_ms, redis.call('HGETALL', KEYS[2])}

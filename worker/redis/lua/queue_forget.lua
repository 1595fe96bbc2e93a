-- Evicts old slots, and a bounded number of cases past their retention. Works when Redis is full.
-- KEYS   see queue.lua
-- ARGV   the current time in ms; the cutoff in ms, up to which slots and open cases are evicted
-- Reply  the number of evicted cases
redis.call('ZREMRANGEBYSCORE', slots, '-inf', ARGV[2])
redis.call('ZREMRANGEBYSCORE', extra_slots, '-inf', ARGV[2])
local evicted_ids = redis.call('ZRANGE', closed, '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, 2000)
for _, id in ipairs(redis.call('ZRANGE', open, '-inf', ARGV[2], 'BYSCORE', 'LIMIT', 0, 500)) do
  close_case(id)
  redis.call('HDEL', meta, 'open_count')
  evicted_ids[#evicted_ids + 1] = id
end
if #evicted_ids > 0 then
  redis.call('ZREM', closed, unpack(evicted_ids))
  redis.call('HDEL', cases, unpack(evicted_ids))
end
return #evicted_ids

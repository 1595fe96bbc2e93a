-- Replaces the pacing counts if they were collected on another basis. The first caller wins.
-- KEYS   meta, then one pacing key for each window
-- ARGV   the basis, the TTL in ms, then each window's counts
-- Reply  1 if the counts were replaced, else 0
if redis.call('HGET', KEYS[1], 'basis') == ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'basis', ARGV[1])
for key_index = 2, #KEYS do
  redis.call('SET', KEYS[key_index], ARGV[key_index + 1], 'PX', ARGV[2])
end
return 1

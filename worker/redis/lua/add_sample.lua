-- Adds transactions to a day's sample, and keeps those with the highest priority.
-- KEYS   the day's sample, the expired day's sample (deleted here)
-- ARGV   the sample size, the TTL in ms, then each transaction's priority and value
-- Reply  the lowest priority in the sample, or 0 if it is not full
for first = 3, #ARGV, 2000 do  -- unpack() takes fewer than 8,000 values
  redis.call('ZADD', KEYS[1], unpack(ARGV, first, math.min(first + 1999, #ARGV)))
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -1 - tonumber(ARGV[1]))
redis.call('PEXPIRE', KEYS[1], ARGV[2])
redis.call('UNLINK', KEYS[2])
if redis.call('ZCARD', KEYS[1]) < tonumber(ARGV[1]) then return '0' end
return redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2]

-- Charges transactions to a day's holdout budget, at most once for each id.
-- KEYS   the day's holdouts: a hash of id → amount, with the total under the empty id
-- ARGV   the budget, a lower bound on the total, the TTL in ms, the caller's deadline in ms
--        (0 for none), then each transaction's id and amount
-- Reply  {total, then 1 or 0 for each transaction}
local spent = math.max(tonumber(redis.call('HGET', KEYS[1], '') or 0), tonumber(ARGV[2]))
local time, deadline_ms = redis.call('TIME'), tonumber(ARGV[4])
-- After its deadline the caller has timed out, and would approve nothing that is granted here.
local is_before_deadline = deadline_ms == 0 or time[1] * 1000 + time[2] / 1000 <= deadline_ms
local reply = {0}
for i = 5, #ARGV, 2 do
  local granted = redis.call('HEXISTS', KEYS[1], ARGV[i]) == 1
  if is_before_deadline and not granted and spent + tonumber(ARGV[i + 1]) <= tonumber(ARGV[1]) then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
    granted, spent = true, spent + tonumber(ARGV[i + 1])
  end
  reply[#reply + 1] = granted and 1 or 0
end
reply[1] = string.format('%.17g', spent)
redis.call('HSET', KEYS[1], '', reply[1])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return reply

-- Applies a range of NAME.reviews to the queue. Workers may call it concurrently, in any order.
-- KEYS   see queue.lua
-- ARGV   the start offset, the end offset; then for each case: id, case, opening time, eviction
--        time (empty while open), gain, urgency time, deadline, and 1 if its slot is an extra one
-- Reply  the queue's offset, which is below the start offset if Redis has lost writes or keys
if not is_queue_intact() then return -1 end
local filled_to = tonumber(redis.call('HGET', meta, 'filled_to') or 0)
if filled_to < tonumber(ARGV[1]) or filled_to >= tonumber(ARGV[2]) then return filled_to end

for i = 3, #ARGV, 8 do
  local id, case, opened_ms, eviction_ms = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  redis.call('ZADD', slots, 'GT', opened_ms, id)
  if ARGV[i + 7] == '1' then redis.call('ZADD', extra_slots, 'GT', opened_ms, id) end
  if eviction_ms ~= '' then
    close_case(id)
    redis.call('HSET', cases, id, case)
    redis.call('ZADD', closed, eviction_ms, id)
  elseif tonumber(redis.call('ZSCORE', closed, id) or 0) <= tonumber(opened_ms) then
    redis.call('HSET', cases, id, case)
    if redis.call('ZADD', open, 'NX', ARGV[i + 6], id) == 1 then
      redis.call('ZREM', closed, id)
      redis.call('ZADD', gains, ARGV[i + 4], id)
      redis.call('HSET', urgent_times, id, ARGV[i + 5])
      enqueue_case(id)
    end
  end
end
redis.call('HSET', meta, 'filled_to', ARGV[2], 'open_count', ARGV[2] .. ':' .. redis.call('ZCARD', open))
return tonumber(ARGV[2])

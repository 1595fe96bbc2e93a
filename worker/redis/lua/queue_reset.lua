-- Empties the queue if it has lost keys, so that workers fill it again from NAME.reviews.
-- KEYS   see queue.lua
-- ARGV   none
-- Reply  1 if the queue was emptied, else 0
if is_queue_intact() then return 0 end
redis.call('UNLINK', cases, open, gains, urgent_times, waiting, waiting_by_time, urgent, leases, holders, closed)
redis.call('HDEL', meta, 'filled_to', 'open_count', 'dropped_until')
return 1

-- Renews a lease, or releases it if the duration is 0. An expired lease can be renewed until a
-- claim requeues its case.
-- KEYS   see queue.lua
-- ARGV   id, the actor, the lease duration in ms
-- Reply  the lease end, or nil if the actor does not hold the lease
if not is_queue_intact() then return DAMAGED end
local id, duration_ms = ARGV[1], tonumber(ARGV[3])
if redis.call('HGET', holders, id) ~= ARGV[2] then return nil end
local lease_end_ms = format_integer(get_wall_ms() + duration_ms)
if duration_ms > 0 then
  redis.call('ZADD', leases, lease_end_ms, id)
else
  remove_from_queue(id)
  enqueue_case(id)
end
return lease_end_ms

-- Reads one case, or a page of the open cases by descending gain.
-- KEYS   see queue.lua
-- ARGV   an id; or the ranks of the page's first and last case
-- Reply  {the number of open cases, then for each case: case, lease holder, lease end}
if not is_queue_intact() then return DAMAGED end
local ids = #ARGV == 1 and {ARGV[1]} or redis.call('ZRANGE', gains, ARGV[1], ARGV[2], 'REV')
local reply, wall_ms = {redis.call('ZCARD', open)}, get_wall_ms()
for _, id in ipairs(ids) do
  local case = redis.call('HGET', cases, id)
  if case then
    local lease_end_ms = tonumber(redis.call('ZSCORE', leases, id) or 0)
    local is_leased = lease_end_ms > wall_ms
    reply[#reply + 1] = case
    reply[#reply + 1] = is_leased and redis.call('HGET', holders, id) or ''
    reply[#reply + 1] = is_leased and format_integer(lease_end_ms) or ''
  end
end
return reply

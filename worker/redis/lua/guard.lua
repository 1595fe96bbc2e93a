-- Precedes every script that a worker runs, so that none reads or writes an unverified Redis.
-- KEYS   the script's own, then meta, which is removed here
-- ARGV   the script's own, then the expected Redis id, which is removed here
-- Reply  an error if this Redis has another id; else the script's own
if get_redis_id(table.remove(KEYS)) ~= table.remove(ARGV) then
  return redis.error_reply('UNVERIFIED this Redis is not verified as the active one of the deployment')
end

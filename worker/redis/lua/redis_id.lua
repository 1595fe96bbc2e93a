-- The prelude of every identity_* script, and of every script that a worker runs.
-- A replica has its primary's dataset_id, so the server's run_id is needed to tell them apart.
-- KEYS, ARGV and the reply are the script's own.
local function get_redis_id(meta_key)
  local has_info, info = pcall(function()
    return redis.acl_check_cmd('INFO') and redis.call('INFO', 'server')
  end)
  local run_id = has_info and info and string.match(info, 'run_id:(%x+)') or ''
  return (redis.call('HGET', meta_key, 'dataset_id') or '') .. '@' .. run_id
end

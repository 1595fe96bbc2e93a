-- Checks whether the ACL permits commands, without running them.
-- KEYS   any key of the deployment
-- ARGV   the commands, each with KEY as the placeholder for the key
-- Reply  1 or 0 for each command
local allowed = {}
for i, command in ipairs(ARGV) do
  local tokens = {}
  for token in string.gmatch(command, '%S+') do
    tokens[#tokens + 1] = token == 'KEY' and KEYS[1] or token
  end
  allowed[i] = redis.acl_check_cmd(unpack(tokens)) and 1 or 0
end
return allowed

-- Writes configuration entries atomically, with a compare-and-set on the revision.
-- KEYS   meta, state, stamps
-- ARGV   the format, the expected revision, the new revision, then each entry's key, stamp and
--        value; an empty value deletes the entry
-- Reply  1, or 0 if the revision has changed
if (redis.call('HGET', KEYS[1], 'revision') or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], 'format', ARGV[1], 'revision', ARGV[3])
for i = 4, #ARGV, 3 do
  if ARGV[i + 2] == '' then
    redis.call('HDEL', KEYS[2], ARGV[i])
    redis.call('HDEL', KEYS[3], ARGV[i])
  else
    redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 2])
    redis.call('HSET', KEYS[3], ARGV[i], ARGV[i + 1])
  end
end
return 1

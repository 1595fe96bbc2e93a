-- Binds this Redis to a deployment, unless its id has changed since it was read.
-- KEYS   meta, then any keys to delete in the same step
-- ARGV   the Redis id that was read, the identity, a new dataset id, then meta fields to delete
-- Reply  1, or 0 if the id has changed
if get_redis_id(KEYS[1]) ~= ARGV[1] then return 0 end
if #KEYS > 1 then redis.call('UNLINK', unpack(KEYS, 2)) end
if #ARGV > 3 then redis.call('HDEL', KEYS[1], unpack(ARGV, 4)) end
redis.call('HSET', KEYS[1], 'identity', ARGV[2], 'dataset_id', ARGV[3])
return 1

-- A worker's heartbeat. It writes, so that a full or read-only Redis is detected.
-- A worker that detects lost writes replaces the epoch, which signals the loss to the others.
-- KEYS   meta, slots, outbox, released
-- ARGV   the 10 values named below
-- Reply  {format} if the stored format is newer; else {format, time in ms, revision, epoch, the
--        queue's offset in NAME.reviews, event time, whether the input has timestamps,
--        slots allocated, slots released, outbox length}
local meta, slots, outbox, released = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local format, start_ms, end_ms, refused_gain = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local event_ms, has_times = ARGV[5], ARGV[6]  -- Both are empty with the wall clock.
local seen_epoch, seen_filled_to, seen_allocated_count, new_epoch = ARGV[7], ARGV[8], ARGV[9], ARGV[10]

local stored_format, revision, filled_to, stored_event_ms, stored_has_times, window, epoch = unpack(
  redis.call('HMGET', meta, 'format', 'revision', 'filled_to', 'event_ms', 'has_times', 'window', 'epoch'))
if tonumber(stored_format or 0) > tonumber(format) then return {stored_format} end

filled_to = filled_to or '0'
local allocated_count = redis.call('ZCOUNT', slots, start_ms, '(' .. end_ms)
local has_lost_writes = tonumber(filled_to) < tonumber(seen_filled_to) or allocated_count < tonumber(seen_allocated_count)
if not epoch or (has_lost_writes and epoch == seen_epoch) then epoch = new_epoch end
if has_lost_writes and tonumber(filled_to) >= tonumber(seen_filled_to) then
  -- Only slots were lost, as by eviction. Filling the queue from its start restores them.
  filled_to = '0'
  redis.call('HDEL', meta, 'filled_to')
  redis.call('ZINTERSTORE', released, 2, released, slots, 'WEIGHTS', 1, 0)
end

local time = redis.call('TIME')
local now_ms = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))
if event_ms ~= '' then
  if (tonumber(stored_event_ms) or 0) > tonumber(event_ms) then event_ms = stored_event_ms end
  if stored_has_times == '1' then has_times = '1' end
end
redis.call('HSET', meta, 'format', format, 'beat_ms', now_ms, 'epoch', epoch,
  'event_ms', event_ms, 'has_times', has_times)

-- The gain of refused requests is summed for the current window only.
local clock_ms = tonumber(event_ms ~= '' and event_ms or now_ms)
if start_ms ~= window and tonumber(start_ms) <= clock_ms and clock_ms < tonumber(end_ms) then
  redis.call('HSET', meta, 'window', start_ms, 'turned_away', 0)
end
redis.call('HINCRBYFLOAT', meta, 'turned_away', refused_gain)

return {format, now_ms, revision or '', epoch, filled_to, event_ms, has_times, allocated_count,
  redis.call('ZCOUNT', released, start_ms, '(' .. end_ms), redis.call('LLEN', outbox)}

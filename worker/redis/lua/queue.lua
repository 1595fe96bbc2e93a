-- The prelude of every queue_* script: the shared KEYS, and the transitions of a case.
-- KEYS   RedisKeys.queue, as named below
-- ARGV   the script's own
-- Reply  the script's own
local cases = KEYS[1]            -- id → case, open or retained
local open = KEYS[2]             -- open cases by deadline
local gains = KEYS[3]            -- open cases by gain
local urgent_times = KEYS[4]     -- id → the time at which an open case becomes urgent
local waiting = KEYS[5]          -- unclaimed cases that are not urgent yet, by gain
local waiting_by_time = KEYS[6]  -- the same cases, by the time at which they become urgent
local urgent = KEYS[7]           -- unclaimed urgent cases, by gain
local leases = KEYS[8]           -- claimed cases by the end of their lease
local holders = KEYS[9]          -- id → lease holder
local closed = KEYS[10]          -- closed cases by eviction time
local meta, slots, extra_slots = KEYS[11], KEYS[12], KEYS[16]

local function get_wall_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function format_integer(number) return string.format('%.0f', number) end

-- Eviction deletes whole keys, so it shows in their sizes. meta's 'open_count' holds the size of
-- `open` at an offset, and 'dropped_until' the latest deadline of a case that a claim dropped.
local function is_queue_intact()
  local function count(key) return redis.call('ZCARD', key) end
  local filled_to, stored_count, dropped_until = unpack(
    redis.call('HMGET', meta, 'filled_to', 'open_count', 'dropped_until'))
  local offset, expected_count = string.match(stored_count or '', '(%d+):(%d+)')
  local open_count, queued_count = count(open), count(waiting) + count(urgent) + count(leases)
  local function count_pending_cases()
    local cutoff_ms = math.max(tonumber(dropped_until or 0), get_wall_ms())
    return redis.call('ZCOUNT', open, '(' .. format_integer(cutoff_ms), '+inf')
  end
  return (offset ~= filled_to or tonumber(expected_count) == open_count)
    and count(gains) == open_count
    and redis.call('HLEN', urgent_times) == open_count
    and redis.call('HLEN', cases) == open_count + count(closed)
    and count(waiting) == count(waiting_by_time)
    and count(leases) == redis.call('HLEN', holders)
    and (queued_count == open_count or queued_count >= count_pending_cases())
end

local DAMAGED = {err = 'DAMAGED the review queue has lost keys'}

local function remove_from_queue(id)
  for _, key in ipairs({waiting, waiting_by_time, urgent, leases}) do redis.call('ZREM', key, id) end
  redis.call('HDEL', holders, id)
end

local function enqueue_case(id)
  redis.call('ZADD', waiting, redis.call('ZSCORE', gains, id), id)
  redis.call('ZADD', waiting_by_time, redis.call('HGET', urgent_times, id), id)
end

local function close_case(id)
  if redis.call('ZREM', open, id) == 0 then return end
  remove_from_queue(id)
  redis.call('ZREM', gains, id)
  redis.call('HDEL', urgent_times, id)
end

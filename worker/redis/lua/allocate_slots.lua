-- Allocates a window's slots to a batch's slot requests, and adds the batch to the pacing counts.
-- KEYS   meta, slots, reserved, revoked, released, extra; the refusals of the current, the previous
--        and the expired period; then one pacing key for each counted window
-- ARGV   the 18 values named below; for each counted window its TTL, its cell count, and each
--        cell's index and increment; then the requests' ids, required free slots, times and latest
--        review times; under a capacity raise, also their reserves and shares (see ExtraDemand).
--        If all times are equal, they are passed as one value.
-- Reply  {-1, 0} if Redis has lost writes; else {slots allocated, slots released, winners...}. A
--        winner is its 1-based request index, plus the request count if its slot is an extra one,
--        and is negated if it already held the slot.
local meta, slots, reserved, revoked, released = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local extra, refused, refused_previous = KEYS[6], KEYS[7], KEYS[8]
local filled_to, min_allocated = tonumber(ARGV[1]), tonumber(ARGV[2])
local start_ms, end_ms, limit = ARGV[3], ARGV[4], tonumber(ARGV[5])
local staffed_ms, review_ms, refusal_ttl_ms = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local request_count, time_step = tonumber(ARGV[9]), tonumber(ARGV[10])  -- 0 if all times are equal
local epoch, lease_ms = ARGV[11], tonumber(ARGV[12])
local policy_limit, counted_from_ms = tonumber(ARGV[13]), ARGV[14]
local extra_start_ms, extra_staffed_ms = ARGV[15], tonumber(ARGV[16])
local extra_end_ms, extra_review_ms = tonumber(ARGV[17]), tonumber(ARGV[18])

local stored = redis.call('HMGET', meta, 'revision', 'filled_to', 'shift', 'busy_until', 'epoch',
  'busy_until_stale', 'extra_shift', 'extra_busy_until')
local allocated_count = redis.call('ZCOUNT', slots, start_ms, '(' .. end_ms)
local released_count = redis.call('ZCOUNT', released, start_ms, '(' .. end_ms)
local used_count = allocated_count - released_count
if not stored[1] or (stored[5] or '') ~= epoch then return {-1, 0} end
if tonumber(stored[2] or 0) < filled_to or allocated_count < min_allocated then
  redis.call('HDEL', meta, 'epoch')  -- Signals the loss to the other workers.
  return {-1, 0}
end

-- The pacing counts. A cell is one 32-bit integer in the window's string.
local arg_index = 19
for key_index = 10, #KEYS do
  local cell_count = tonumber(ARGV[arg_index + 1])
  for cell_arg = arg_index + 2, arg_index + 2 * cell_count, 2 do
    redis.call('BITFIELD', KEYS[key_index], 'INCRBY', 'u32', '#' .. ARGV[cell_arg], ARGV[cell_arg + 1])
  end
  redis.call('PEXPIRE', KEYS[key_index], ARGV[arg_index])
  arg_index = arg_index + 2 + 2 * cell_count
end

-- The base indices of the request columns in ARGV.
local ids_base = arg_index - 1
local required_slots_base = ids_base + request_count
local times_base = arg_index + 2 * request_count
local latest_times_base = times_base + 1 + time_step * (request_count - 1)
local reserves_base, shares_base = #ARGV - 2 * request_count, #ARGV - request_count

-- The same calculation as SlotLimits.count_free_slots.
local extra_count = redis.call('ZCOUNT', extra, start_ms, '(' .. end_ms)
local policy_used = math.max(used_count - extra_count, 0)
local counted_extra_count = redis.call('ZCOUNT', extra, counted_from_ms, '(' .. end_ms)
local free_count = math.max(limit - policy_used - counted_extra_count, 0)
local policy_free = math.min(math.max(policy_limit - policy_used, 0), free_count)
local extra_free = free_count - policy_free

-- A shift reviews cases sequentially; busy_until is when its backlog is done.
local shift = start_ms .. '/' .. ARGV[13]
local busy_until = stored[3] == shift and tonumber(stored[4]) or staffed_ms
if review_ms > 0 and stored[6] then  -- Slots were released: recompute from the remaining ones.
  local members = redis.call('ZRANGE', slots, start_ms, '(' .. end_ms, 'BYSCORE', 'WITHSCORES')
  busy_until = staffed_ms
  for i = 1, #members, 2 do
    if not (redis.call('ZSCORE', released, members[i]) or redis.call('ZSCORE', extra, members[i])) then
      busy_until = math.max(busy_until, tonumber(members[i + 1])) + review_ms
    end
  end
  redis.call('HDEL', meta, 'busy_until_stale')
end

-- The extra staff of a capacity raise have a separate backlog.
local extra_shift = table.concat(ARGV, '/', 15, 18)
local extra_busy_until = stored[7] == extra_shift and tonumber(stored[8]) or extra_staffed_ms
if extra_review_ms > 0 and stored[7] ~= extra_shift then
  local members = redis.call('ZRANGE', extra, extra_start_ms, '(' .. end_ms, 'BYSCORE', 'WITHSCORES')
  for i = 2, #members, 2 do
    extra_busy_until = math.max(extra_busy_until, tonumber(members[i])) + extra_review_ms
  end
end

local time = redis.call('TIME')
local lease_expiry_ms = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000) + lease_ms)

-- A retried batch reacquires its slots that are revoked but not yet released.
if redis.call('ZCARD', revoked) > 0 then
  for i = 1, request_count do
    local id = ARGV[ids_base + i]
    local allocated_ms = redis.call('ZSCORE', slots, '\255' .. id)
    if allocated_ms and redis.call('ZADD', slots, 'NX', allocated_ms, id) == 1 then
      redis.call('ZREM', slots, '\255' .. id)
      redis.call('ZREM', revoked, id)
      redis.call('ZADD', reserved, lease_expiry_ms, id)
    end
  end
end

local reply = {0, released_count}
local outcomes = {}  -- By id, for this call: true for a winner, else the refusal time.

local function is_recently_refused(id, request_ms)
  local last_refusal_ms = redis.call('HGET', refused, id) or redis.call('HGET', refused_previous, id)
  return last_refusal_ms and request_ms - tonumber(last_refusal_ms) <= refusal_ttl_ms
end

-- Both return when the review of request `i` would start, or false if it gets no such slot.
local function get_policy_review_start(i, request_ms)
  if limit >= 0 and tonumber(ARGV[required_slots_base + i]) > policy_free then return false end
  local review_start_ms = math.max(busy_until, tonumber(request_ms))
  return (review_ms == 0 or review_start_ms < tonumber(ARGV[latest_times_base + i - 1])) and review_start_ms
end

local function get_extra_review_start(i, request_ms)
  local reserve = tonumber(ARGV[reserves_base + i]) - tonumber(ARGV[shares_base + i]) * policy_free
  if reserve >= extra_free then return false end
  local review_start_ms = math.max(extra_busy_until, tonumber(request_ms))
  return (extra_review_ms == 0
    or review_start_ms < math.min(tonumber(ARGV[latest_times_base + i - 1]), extra_end_ms))
    and review_start_ms
end

for first = 1, request_count, 1000 do  -- unpack() takes fewer than 8,000 values
  local last = math.min(first + 999, request_count)
  local allocation_times = redis.call('ZMSCORE', slots, unpack(ARGV, ids_base + first, ids_base + last))
  local refusals = {}
  for i = first, last do
    local id = ARGV[ids_base + i]
    local request_ms = ARGV[times_base + time_step * (i - 1)]
    local allocated_ms = allocation_times[i - first + 1]
    -- A delayed call must not move a slot out of a later window, where it may have a case.
    local in_later_window = allocated_ms and tonumber(allocated_ms) >= tonumber(end_ms)
    local holds_slot = allocated_ms and tonumber(allocated_ms) >= tonumber(start_ms) and not in_later_window
    local won = outcomes[id] == true or holds_slot
    if won then
      local extra_ms = extra_count > 0 and redis.call('ZSCORE', extra, id)
      reply[#reply + 1] = extra_ms and tonumber(extra_ms) >= tonumber(start_ms) and -request_count - i or -i
      redis.call('ZADD', reserved, 'XX', 'GT', lease_expiry_ms, id)
    elseif not in_later_window then
      local policy_start_ms = get_policy_review_start(i, request_ms)
      local review_start_ms = policy_start_ms or extra_free > 0 and get_extra_review_start(i, request_ms)
      local is_retry = outcomes[id] and tonumber(request_ms) - tonumber(outcomes[id]) <= refusal_ttl_ms
      won = review_start_ms and not is_retry and not is_recently_refused(id, tonumber(request_ms))
      if won then
        redis.call('ZADD', slots, request_ms, id)
        if lease_ms > 0 then redis.call('ZADD', reserved, lease_expiry_ms, id) end
        used_count = used_count + 1
        if policy_start_ms then
          policy_free = policy_free - 1
          busy_until = review_start_ms + review_ms
          reply[#reply + 1] = i
        else
          redis.call('ZADD', extra, request_ms, id)
          extra_count, extra_free = extra_count + 1, extra_free - 1
          extra_busy_until = review_start_ms + extra_review_ms
          reply[#reply + 1] = request_count + i
        end
      end
    end
    outcomes[id] = won and true or request_ms
    if not won then refusals[#refusals + 1] = id; refusals[#refusals + 1] = request_ms end
  end
  if #refusals > 0 then redis.call('HSET', refused, unpack(refusals)) end
end

redis.call('PEXPIRE', refused, refusal_ttl_ms + 60000)
redis.call('UNLINK', KEYS[9])  -- Asynchronous; an expiry would block Redis while it frees the hash.
if review_ms > 0 then
  redis.call('HSET', meta, 'shift', shift, 'busy_until', string.format('%.0f', busy_until))
end
if extra_review_ms > 0 then
  redis.call('HSET', meta, 'extra_shift', extra_shift, 'extra_busy_until', string.format('%.0f', extra_busy_until))
end
reply[1] = used_count + released_count
return reply

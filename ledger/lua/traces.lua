-- A trace counts what is open in it, and keeps its records alive until nothing is.

local FILE_LIFETIME = 3600  -- after the trace's end, for whoever asked to fetch them
local FEW_MEMBERS = 8

function traces.get(id)
  return store.get('trace:' .. id)
end

function traces.save(trace)
  return store.put('trace:' .. trace.id, trace)
end

-- `root` is the key of the record that begins the trace.
function traces.begin(place, root, lifetime)
  return store.create('trace:' .. place.trace, {
    id = place.trace, user = place.user, root = root, open = 0,
    deadline = now + math.min(lifetime or math.huge, batch.settings.trace_lifetime),
  })
end

-- The keys of its other records are listed in the trace's own until they are many, and then in a
-- set. Returns whether this one is new.
function traces.add(trace, key)
  if key == trace.root then return false end
  if trace.has_set then return call('SADD', 'members:' .. trace.id, key) == 1 end
  local members = trace.members or {}
  if position(members, key) then return false end
  push(members, key)
  if #members > FEW_MEMBERS then
    call('SADD', 'members:' .. trace.id, unpack(members))
    trace.has_set, members = true, nil
  end
  traces.save(trace).members = members
  return true
end

function traces.remove(trace, key)
  if trace.has_set then return call('SREM', 'members:' .. trace.id, key) end
  local index = position(trace.members, key)
  if index then table.remove(traces.save(trace).members, index) end
end

-- A key can bring one record into several traces. `keepers` counts those that have not ended.
function traces.share(trace, key, record)
  local home = not record.keepers and traces.get(record.trace)
  if home then traces.save(home).shares = true end
  record.keepers = record.keepers or (home and not home.ended and 1 or 0)
  local is_new = traces.add(trace, key) or key == trace.root and not trace.shares
  record.keepers = record.keepers + (is_new and 1 or 0)
  traces.save(trace).shares = true
  store.create(key, record)
end

function traces.members(trace)
  local keys = trace.has_set and call('SMEMBERS', 'members:' .. trace.id) or {unpack(trace.members or {})}
  push(keys, trace.root)
  return keys
end

local function set_lifetime(trace, seconds)
  for _, key in ipairs(traces.members(trace)) do
    local is_file = string.sub(key, 1, 5) == 'file:'
    local lifetime = seconds and is_file and math.min(seconds, FILE_LIFETIME) or seconds
    local record = trace.shares and not is_file and store.get(key)
    if record and record.keepers then
      record.keepers = record.keepers + (seconds and -1 or 1)
      lifetime = record.keepers == 0 and lifetime or nil
    end
    store.expire(key, lifetime)
  end
  if trace.has_set then store.expire('members:' .. trace.id, seconds) end
  store.expire('trace:' .. trace.id, seconds)
end

function traces.hold(trace)
  trace.open = trace.open + 1
  if trace.ended then
    trace.ended = nil
    set_lifetime(trace, nil)
  end
  traces.save(trace)
end

local idle
each_batch(function() idle = {} end)

function traces.let_go(trace)
  trace.open = trace.open - 1
  traces.save(trace)
  if trace.open == 0 then idle[trace.id] = trace end
end

-- Left to the batch's end, since a relay closes one delivery just before it opens the next.
function traces.end_idle()
  for _, trace in pairs(idle) do
    if trace.open == 0 then
      trace.ended = true
      if trace.watched then
        trace.watched = nil
        store.undue('trace', trace.id)
      end
      set_lifetime(trace, batch.settings.keep)
    end
  end
end

-- A trace that only makes one quick call never needs this timer.
function traces.watch(trace)
  if not trace.watched and not trace.stopped then
    trace.watched = true
    store.due('trace', trace.id, trace.deadline)
    traces.save(trace)
  end
end

traces.why_stopped = {cancelled = 'The trace was cancelled.', expired = 'The trace ran out of time.'}

function traces.stop(trace, code, by)
  if trace.stopped or trace.open == 0 then return false end
  trace.stopped = code
  traces.save(trace)
  out.event('trace.' .. code, {trace = trace.id, user = trace.user}, {detail = by and {by = by}})
  local members, closed = traces.members(trace), {}
  for _, key in ipairs(members) do
    local kind = string.match(key, '^%a+')
    local record = (kind == 'action' or kind == 'delivery') and store.get(key)
    if record and record.trace == trace.id then
      if kind == 'delivery' then
        if deliveries.abort(record, code) then
          closed[record.agent] = closed[record.agent] or {}
          push(closed[record.agent], record.id)
        end
      elseif not record.undoes then
        actions.stop(record, code, traces.why_stopped[code])
      end
    end
  end
  for agent, ids in pairs(closed) do out.result({by = agent, address = 'all'}, {closed = ids}) end
  return true
end

function timers.trace(id)
  local trace = traces.get(id)
  if trace then traces.stop(trace, 'expired') end
end

function ops.cancel(o)
  local trace = traces.get(o.trace)
  return trace ~= nil and traces.stop(trace, 'cancelled', o.by)
end

-- The body or arguments of the trace's first message.
function ops.origin(o)
  local trace = traces.get(o.trace)
  local root = trace and store.get(trace.root)
  return root and (root.args or root.body) or 'null'
end

function ops.trace_actions(o)
  local trace, ids = traces.get(o.trace), {}
  for _, key in ipairs(trace and traces.members(trace) or {}) do
    push(ids, string.match(key, '^action:(.+)'))
  end
  return ids
end

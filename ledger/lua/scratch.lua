-- What handlers keep in their trace: notes, recorded steps and shared values.

local MAX_SHARED_BYTES = 256 * 1024

-- Writes spend the trace's `calls`, which bounds what one trace can store.
local function may_write(r, delivery)
  local cut = guard.spend_call(traces.get(delivery.trace), delivery)
  if cut then requests.refuse(r, delivery, 'suppressed', cut) end
  return not cut
end

function ops.note(r)
  local delivery = requests.place(r)
  if not delivery then return end
  if call('HEXISTS', 'calls:' .. delivery.id, 'note ' .. r.key) == 0 then
    if not may_write(r, delivery) then return end
    call('HSET', 'calls:' .. delivery.id, 'note ' .. r.key, 1)
    out.event('note', delivery, {parent = delivery.id, body = r.body})
  end
  out.result(r, {value = 'null'})
end

-- Answers with a list that holds the recorded value, or an empty one.
function ops.step(r)
  local delivery = requests.place(r)
  if not delivery then return end
  local value = call('HGET', 'calls:' .. delivery.id, 'step ' .. r.key)
  if not value and r.value then
    if not may_write(r, delivery) then return end
    value = r.value
    call('HSET', 'calls:' .. delivery.id, 'step ' .. r.key, value)
  end
  out.result(r, {value = json.array({value or nil})})
end

-- `written` says that the write under this key has been made, now or by an earlier run.
function ops.shared(r)
  local delivery = requests.place(r)
  if not delivery then return end
  local key = 'shared:' .. delivery.trace
  local shared = store.get(key) or {bytes = 0, entries = {}}
  local entry = shared.entries[r.name] or {version = 0}
  local written = call('HGET', 'calls:' .. delivery.id, 'shared ' .. r.key)
  if not written and r.value and (r.expect or entry.version) == entry.version then
    local bytes = shared.bytes + #r.value - (entry.value and #entry.value or -#r.name)
    if bytes > MAX_SHARED_BYTES then
      return requests.refuse(r, delivery, 'too_large',
        "A trace's shared values are at most 256 KiB together. Use `ctx.files` for more.")
    end
    if not may_write(r, delivery) then return end
    written, entry = r.value, {value = r.value, version = entry.version + 1}
    shared.bytes, shared.entries[r.name] = bytes, entry
    store.put(key, shared)
    traces.add(traces.get(delivery.trace), key)
    call('HSET', 'calls:' .. delivery.id, 'shared ' .. r.key, written)
    out.event('shared.set', delivery, {parent = delivery.id, body = json.object({[r.name] = written})})
  end
  out.result(r, {value = json.object({
    value = written or entry.value or 'null', version = entry.version, written = tostring(not not written),
  })})
end

-- What a batch owes to the bus. It is stored with the batch's changes, and removed once sent.

local EVENT_MESSAGE_BYTES = 1000000

out.results, out.parcels, out.rounds, out.events = {}, {}, {}, {}
out.adopted = {}  -- batches of a dead gateway, whose messages this one now owes
local event_count, event_bytes = 0, math.huge

-- `place` is anything that stands in a trace: it has `trace`, `user` and `chain`.
function out.event(type, place, event, detail_bytes)
  event_count = event_count + 1
  event.id, event.time, event.type = batch.id .. '-' .. event_count, now, type
  event.host, event.config = batch.host, version
  event.trace_id, event.user, event.chain = place.trace, place.user, place.chain
  local bytes = 2000 + (detail_bytes or 0) + #(event.body or '') + #(event.result or '')
  event_bytes = event_bytes + bytes
  if event_bytes > EVENT_MESSAGE_BYTES then
    push(out.events, {})
    event_bytes = bytes
  end
  push(out.events[#out.events], event)
end

-- `waiter` has `by`, `address` and `request`.
function out.result(waiter, result)
  if waiter.address then
    result.to, result.address, result.id = waiter.by, waiter.address, waiter.request
    push(out.results, result)
  end
end

function out.failure(waiter, trace, code, message)
  out.result(waiter, {trace = trace, code = code, message = message})
end

-- What a batch owes to the bus. It is stored with the batch's changes, and removed once sent.

local EVENT_MESSAGE_BYTES = 1000000

local event_count, event_bytes, event_version
each_batch(function()
  out.results, out.parcels, out.rounds, out.events, out.refuses = {}, {}, {}, {}, nil
  out.adopted = {}  -- batches of a dead gateway, whose messages this one now owes
  event_count, event_bytes, event_version = 0, math.huge, nil
end)

-- `place` is anything that stands in a trace: it has `trace`, `user` and `chain`.
function out.event(type, place, event, detail_bytes)
  event_count = event_count + 1
  event.type, event.trace_id, event.user, event.chain = type, place.trace, place.user, place.chain
  local bytes = 2000 + (detail_bytes or 0) + #(event.body or '') + #(event.result or '')
  event_bytes = event_bytes + bytes
  if event_bytes > EVENT_MESSAGE_BYTES or event_version ~= version then
    -- A message's first event says these for all.
    event.id, event.time = batch.id .. '-' .. event_count, now
    event.host, event.config = batch.host, version
    push(out.events, {})
    event_bytes, event_version = bytes, version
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

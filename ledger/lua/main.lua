-- Runs the batch. Its reply is stored with its changes, for two uses: a gateway that lost the reply
-- gets it again instead of running the batch twice, and one that takes over learns what is owed.

local function start(args)
  for _, reset in ipairs(resets) do reset() end
  batch = cmsgpack.unpack(args[1])
  batch.blob = args[2]
  local clock = call('TIME')
  now = clock[1] + clock[2] / 1e6
  version = tonumber(call('GET', 'config:version') or 0)
end

return function(args)
  start(args)
  local owed = 'owed:' .. batch.gateway
  call('ZADD', 'gateways', now + batch.lease, batch.gateway)
  local earlier = call('HGET', owed, batch.id) or call('HGET', 'taken:' .. batch.gateway, batch.id)
  if earlier then return earlier end
  if batch.lease > 0 then
    -- A copy that an abandoned connection delivers after its gateway has moved on.
    if batch.number < tonumber(call('HGET', 'marks', batch.gateway) or 0) then return end
    losses.check()
    call('HSET', 'marks', batch.gateway, batch.number)
  end
  for _, id in ipairs(batch.paid) do call('HDEL', owed, id) end

  local outcomes, errors = {}, {}
  for index, op in ipairs(batch.ops) do
    local ok, outcome = pcall(ops[op[1]], op[2])
    if not ok then
      push(errors, {index - 1, type(outcome) == 'table' and outcome.err or tostring(outcome)})
    end
    outcomes[index] = ok and outcome or false
  end

  gates.drain()
  traces.end_idle()
  local work = actions.flush()
  sets.flush()
  local changed = store.flush()

  local kept = changed or #out.results + #out.events + #out.parcels + #out.adopted > 0
  local reply = cmsgpack.pack({
    version = version, outcomes = outcomes, errors = errors, work = work, cards = out.cards,
    results = out.results, parcels = out.parcels, rounds = out.rounds, events = out.events,
    soonest = store.soonest and store.soonest - now, kept = kept, adopted = out.adopted,
    bundles = deliveries.flush(), refuses = out.refuses,
  })
  if kept then call('HSET', owed, batch.id, reply) end
  return reply
end

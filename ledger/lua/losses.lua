-- What follows when the ledger turns out to be empty or rolled back.
--
-- `marks` holds the number of each gateway's latest batch. The gateways remember those of batches
-- that changed something, keep them in JetStream too, and show them here.

local HALT = 'halt:ledger'  -- a paused gate, so `reach resume ledger` opens it
local REPEATS_ARRIVE_WITHIN = 65  -- seconds; a caller that waits asks again once a minute

function losses.is_halted()
  return store.is_paused(HALT)
end

local function halt(reason)
  store.put('loss', {found = now, doubts_until = now + REPEATS_ARRIVE_WITHIN})
  local was_halted = losses.is_halted()
  store.set_paused(HALT, true)
  -- Nobody has in hand what these records say, and agents have long acknowledged these messages.
  for _, gateway in ipairs(call('ZRANGE', 'gateways', 0, -1)) do
    for _, id in ipairs(sets.members('held:' .. gateway)) do actions.wake(actions.get(id)) end
  end
  if was_halted then return end
  for _, agent in ipairs(call('SMEMBERS', 'agents')) do
    for _, id in ipairs(sets.members('inbox:' .. agent)) do
      local delivery = store.put('delivery:' .. id, deliveries.get(id))
      delivery.replays = (delivery.replays or 0) + 1
      call('RPUSH', 'parked:' .. HALT, id)
    end
  end
  out.event('ledger.lost', {}, {detail = {message = reason}})
  notices.alert({}, reason .. ' Work that is not idempotent has stopped, since it may have been '
    .. 'done before. Look at `reach actions`, then run `reach resume ledger`.')
end

function losses.check()
  local lost
  for gateway, number in pairs(batch.marks) do
    if tonumber(call('HGET', 'marks', gateway) or 0) < number then
      lost = call('HSET', 'marks', gateway, number)  -- so that one loss is found once
    end
  end
  if lost then halt('The ledger has lost changes that it had confirmed.') end
end

function ops.halt(o)
  halt(o.reason)
end

function losses.on_resume(gate)
  local loss = gate == HALT and store.get('loss')
  if loss then store.put('loss', loss).doubts_until = math.min(loss.doubts_until, now) end
end

-- Whether this first step towards an effect must not be taken. The action is then seen to.
function losses.hold_back(action, plan)
  local loss = store.get('loss')
  if not loss or plan.idempotent or action.quiet then return false end
  local delivery = action.delivery and deliveries.get(action.delivery)
  local since = math.min(action.began, delivery and delivery.sent or now)
  if since < loss.doubts_until and action.doubted ~= loss.found then
    -- Its key holds only if its trace has survived; otherwise it counts as long forgotten.
    action.first_intent = action.first_intent or (since < loss.found and since or 1)
    action.doubt, action.doubted = true, loss.found
    action.fingerprint = action.fingerprint or plan.fingerprint
    action.message = 'The ledger lost records, and this may have been among them.'
    actions.wake(action)
    return true
  end
  if not losses.is_halted() then return false end
  gates.pass(action, {{name = HALT}})
  actions.change(action, 'pending')
  actions.rest(action)
  return true
end

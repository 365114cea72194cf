-- An action's state machine. The gateway decides each next step; this file makes it safe to take.
--
-- An action that has not ended is held by a gateway, or waits: in a queue, for a due time, for a
-- person, in a round, or as part of a digest. `fence` grows at each change of hands, and a step
-- that names an older number is ignored.

local ENDED = {
  succeeded = true, failed = true, rejected = true, expired = true, lost = true,
  cancelled = true, rolled_back = true,
}

local touched, handed_out
each_batch(function() touched, handed_out = {}, {} end)

function actions.get(id)
  return store.get('action:' .. id)
end

function actions.has_ended(action)
  return ENDED[action.state] == true
end

function actions.save(action)
  touched[action.id] = action
  return store.put('action:' .. action.id, action)
end

function actions.change(action, state)
  if action.state ~= state then
    action.state, action.changes = state, action.changes or {}
    push(action.changes, {state, now})
  end
  actions.save(action)
end

-- One event for all changes since the last. Nothing, if there were none.
function actions.publish(action, detail)
  if not action.changes then return end
  detail = detail or {}
  detail.changes, detail.auto_fixed = action.changes, action.fixed
  detail.failed_attempts = action.attempts > 0 and action.attempts or nil
  detail.code, detail.message = action.code, action.message
  if action.by == 'reach' then detail.sender = action.by end  -- the chain is only its occasion
  out.event('action.' .. action.state, action, {
    span = action.id, action_id = action.id, parent = action.parent, began = action.began,
    tool = action.kind == 'tool' and action.target or action.source_tool,
    channel = action.kind == 'channel' and action.target or nil,
    body = not action.published and action.args or nil,
    result = action.state == 'succeeded' and action.result or nil,
    detail = detail,
  })
  action.changes, action.fixed, action.published = nil, nil, true
end

function actions.release(action)
  gates.leave(action)
  if action.owner then sets.remove('held:' .. action.owner, action.id) end
  if action.due then store.undue('action', action.id) end
  action.owner, action.due, action.fence = nil, nil, action.fence + 1
  actions.save(action)
end

local function hand_out(action)
  action.owner = batch.gateway
  push(handed_out, action)
  sets.add('held:' .. batch.gateway, action.id)
end

function actions.wake(action)
  actions.release(action)
  hand_out(action)
end

-- The action is left waiting: make that visible, and see to it that its trace's deadline holds.
function actions.rest(action, due, detail)
  if due then
    action.due = true
    store.due('action', action.id, due)
  end
  traces.watch(traces.get(action.trace))
  actions.publish(action, detail)
  actions.tell_all(action)
end

local function count_open(action, step)
  local counts = store.get('open:' .. action.by) or {actions = 0}
  counts.actions = counts.actions + step
  store.put('open:' .. action.by, counts)
  traces[step > 0 and 'hold' or 'let_go'](traces.get(action.trace))
end

function actions.new(id, place, action)
  action.id, action.trace, action.user, action.chain = id, place.trace, place.user, place.chain
  action.parent = action.parent or place.id
  action.began, action.fence, action.attempts = now, 0, 0
  local earlier = actions.get(id)
  if earlier then
    if earlier.trace ~= place.trace then
      traces.share(traces.get(place.trace), 'action:' .. id, earlier)
    end
    action.indexed, action.fence, action.keepers = earlier.indexed, earlier.fence + 1, earlier.keepers
  end
  store.create('action:' .. id, action)
  traces.add(traces.get(place.trace), 'action:' .. id)
  count_open(action, 1)
  actions.change(action, 'pending')
  return action
end

-- For an operator's retry or replay.
function actions.reopen(action, by)
  if actions.has_ended(action) then count_open(action, 1) end
  action.code, action.message, action.doubt, action.unreported, action.stopping = nil
  action.attempts, action.throttles, action.interruptions, action.read_backs = 0
  action.stage, action.first_intent, action.probe = 'ready'
  actions.change(action, 'pending')
  actions.publish(action, {by = by})
  actions.wake(action)
end

function actions.spend(action, sign)
  local trace = traces.save(traces.get(action.trace))
  trace.spent = trace.spent or {}
  local sums, before = trace.spent[action.target] or {}, {}
  trace.spent[action.target] = sums
  for field, sum in pairs(sums) do push(before, {field, sum}) end
  for _, pair in ipairs(action.spend) do sums[pair[1]] = (sums[pair[1]] or 0) + sign * pair[2] end
  return before
end

-- `ending` has `state`, and `result` or `code` and `message`. `unknown` parks the action.
function actions.finish(action, ending, detail)
  local was_unknown = action.state == 'unknown'
  actions.release(action)
  action.result, action.code, action.message = ending.result, ending.code, ending.message
  actions.change(action, ending.state)
  actions.publish(action, detail)
  if action.kind == 'channel' then notices.on_finish(action, ending) end
  actions.tell_all(action)
  if ending.state == 'unknown' then
    if not was_unknown and not action.quiet and not action.carrier then
      notices.alert(action, 'The outcome of ' .. action.target .. ' is unknown. ' .. action.message)
    end
    return
  end
  action.unreported = nil
  if ending.state == 'succeeded' then
    local trace = traces.get(action.trace)
    trace.effects = (trace.effects or 0) + 1
    action.effect, action.doubt = trace.effects, nil
  elseif action.spend and not action.doubt then
    actions.spend(action, -1)
  end
  if action.approval then approvals.withdraw(action, ending.state) end
  if action.round then contests.on_finish(action) end
  if action.outcome_to then messages.send_outcome(action) end
  if action.undoes then actions.on_undone(action) end
  count_open(action, -1)
end

-- Ends an action that is not under way, without denying what an earlier attempt may have done.
function actions.give_up(action, code, message)
  if action.doubt then
    return actions.finish(action, {state = 'unknown', code = 'unknown', message = message
      .. ' An earlier attempt may have taken effect; settle it with `reach resolve ' .. action.id .. '`.'})
  end
  actions.finish(action, {state = ENDED[code] and code or 'failed', code = code, message = message})
end

-- An attempt under way is left to finish, and is then not tried again.
function actions.stop(action, code, message)
  if actions.has_ended(action) then return false end
  if action.state ~= 'running' and action.state ~= 'unknown' then
    actions.give_up(action, code, message)
    return true
  end
  action.stopping = {code = code, message = message}
  actions.save(action)
  local is_job = action.state == 'running' and action.stage == 'job'
  if is_job then actions.wake(action) end
  return is_job
end

-- Writes the intent. What is handed out with `intent == fence` is for the gateway to attempt.
local function begin(action, plan)
  local its_turn = action.called_by ~= nil
  actions.release(action)
  if action.stopping then
    return actions.give_up(action, action.stopping.code, action.stopping.message)
  end
  if losses.hold_back(action, plan) then return end
  local first = plan.breaker and not action.first_intent
  local refusal = first and breakers.refusal(action, plan.breaker)
  if refusal then return actions.give_up(action, 'unavailable', refusal) end
  action.cost = plan.cost
  if not gates.pass(action, plan.gates, its_turn) then
    actions.change(action, 'pending')
    return actions.rest(action)
  end
  if first then breakers.let_through(action, plan.breaker) end
  if action.merge and not action.doubt then notices.gather(action, plan.digest_bytes) end
  action.stage, action.intent, action.unreported = 'ready', action.fence, true
  action.first_intent, action.fingerprint = action.first_intent or now, plan.fingerprint
  actions.change(action, 'running')
  hand_out(action)
end

-- The action, if the gateway that names this fence still holds it.
function actions.held(o)
  local action = actions.get(o.id)
  return action and action.fence == o.fence and action.owner and action or nil
end

function ops.begin(o)
  if o.version < version then return 'stale' end
  local action = actions.held(o)
  if action then begin(action, setting(o.plan)) end
end

-- A gateway that lost its lease may still say how its own attempt went, if nobody else knows.
function ops.report(o)
  local action = actions.get(o.id)
  if not action or actions.has_ended(action) then return false end
  local own_attempt = action.unreported and action.intent == o.fence
  if not own_attempt and not actions.held(o) then return false end
  if own_attempt then action.unreported = nil end
  if o.healthy ~= nil then breakers.record(action, o.healthy, o.breaker) end
  for field, value in pairs(o.patch or {}) do action[field] = value end
  if o.state == 'pending' and action.stopping then
    actions.give_up(action, action.stopping.code, action.stopping.message)
  elseif o.state == 'pending' or o.state == 'running' then
    actions.release(action)
    action.code, action.message, action.throttled = nil, o.message, o.throttled
    actions.change(action, o.state)
    if action.kind == 'channel' and notices.on_wait(action, o) then
      actions.rest(action)
      return true
    end
    actions.rest(action, now + (action.stopping and action.stage == 'job' and 0 or o.wait))
  else
    if o.state then actions.finish(action, o) else actions.give_up(action, o.code, o.message) end
    if o.wait then actions.rest(action, now + o.wait) end
  end
  return true
end

function timers.action(id)
  local action = actions.get(id)
  if action.state == 'awaiting_approval' then
    actions.give_up(action, 'expired', 'Nobody approved it in time.')
  else
    actions.wake(action)
  end
end

-- What was never tried may be sent again under its key. A handler that merely runs again gets the
-- recorded failure, so that it takes the same turns; an operator's replay tries afresh.
function actions.may_try_again(action, place)
  if action.state ~= 'failed' or action.doubt or action.letter or action.fell_back_to then
    return false
  end
  if place.id and place.id == action.delivery then return (place.replays or 0) > action.replays end
  return action.code == 'unavailable'
end

function actions.join(action, r)
  while action.same_as or action.fell_back_to do
    local other = actions.get(action.same_as or action.fell_back_to)
    if not other then break end  -- gone with its trace, while another trace kept this record
    action = other
  end
  if not actions.tell(action, r) then
    requests.wait(action, r)
    actions.save(action)
  end
end

function actions.create(r, place, trace)
  local open = store.get('open:' .. r.by)
  if open and open.actions >= r.quota then
    return 'unavailable', r.by .. ' has ' .. r.quota .. ' actions open, which is its `quota`.'
  end
  local action = r.action
  action.args = action.args or r.body
  action.by, action.request, action.digest = r.by, r.request, r.digest
  action.delivery, action.replays = r.delivery, place.replays or 0
  local earlier = r.window and not actions.get(r.id) and guard.duplicate(r, place)
  if earlier and actions.get(earlier) then
    out.event('message.duplicate', place, {parent = place.id, channel = r.channel, body = r.body})
    action = {
      id = r.id, same_as = earlier, kind = action.kind, target = action.target, state = 'succeeded',
      by = r.by, user = place.user, chain = place.chain, trace = place.trace,
      request = r.request, digest = r.digest, result = '{"state":"unverified"}',
    }
    traces.add(trace, 'action:' .. r.id)
    return actions.join(store.create('action:' .. r.id, action), r)
  end
  actions.new(r.id, place, action)
  if action.spend then action.spent = actions.spend(action, 1) end
  if action.outcome_to then action.path = place.path end
  if not r.plan then action.delivered = place.sent end
  if action.receipt_within then store.due('receipt', action.id, now + action.receipt_within) end
  actions.join(action, r)
  if r.plan then begin(action, setting(r.plan)) else actions.wake(action) end
end

function ops.act(r)
  return requests.admit(r, 'action:' .. r.id, actions)
end

-- At the batch's end: keeps the lists by state in step, and returns this gateway's new work.
function actions.flush()
  for id, action in pairs(touched) do
    if action.indexed ~= action.state then
      if action.indexed then call('ZREM', 'actions:' .. action.indexed, id) end
      call('ZADD', 'actions:' .. action.state, now, id)
      action.indexed = action.state
    end
  end
  local work, listed = {}, {}
  for _, action in ipairs(handed_out) do
    if action.owner and not listed[action] then listed[push(work, action)] = true end
  end
  return work
end

function actions.forget_old()
  for state in pairs(ENDED) do
    call('ZREMRANGEBYSCORE', 'actions:' .. state, '-inf', now - batch.settings.keep)
  end
end

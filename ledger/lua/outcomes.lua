-- What each kind of waiter hears about an action, and what people can do about one.

local function receipt(action, facts)
  local head = json.object({
    id = json.text(action.id), channel = json.text(action.target), trace_id = json.text(action.trace),
  })
  return string.sub(head, 1, -2) .. ',' .. string.sub(facts, 2)
end

local function verdict(action, won)
  return json.object({
    won = tostring(won), winner = json.text(action.winner), reason = json.text(action.reason or ''),
    result = won and action.result or 'null',
  })
end

-- The value for a waiter in this mode, if it has one yet.
local function value_for(action, mode)
  local done = action.state == 'succeeded' or action.state == 'rolled_back'
  if mode == 'start' then return 'null' end
  if mode == 'propose' and (done or action.state == 'lost') then return verdict(action, done) end
  if mode == 'confirm' and action.state == 'rejected' then return 'false' end
  if mode == 'notify' then
    if done then return receipt(action, action.result) end
    if action.state == 'pending' and (action.throttled or gates.is_limited(action)) then
      return receipt(action, '{"state":"queued"}')
    end
  end
  return done and action.result or nil
end

local function awaited(action)
  if action.state == 'awaiting_approval' then return 'approval' end
  if action.state == 'unknown' then return 'an operator' end
  if action.stage == 'job' then return 'its job' end
  if action.stage == 'contest' then return 'a contest' end
  return gates.is_limited(action) and 'a limit' or nil
end

-- Returns whether the waiter has had its last word. A job's waiter sits out `unknown`.
function actions.tell(action, waiter)
  local result = {trace = action.trace, action = action.id, value = value_for(action, waiter.mode)}
  if not result.value then
    if actions.has_ended(action) or (action.state == 'unknown' and waiter.mode ~= 'wait') then
      result.code, result.message = action.code, action.message
    else
      result.waiting = awaited(action)
      if result.waiting then out.result(waiter, result) end
      return false
    end
  end
  out.result(waiter, result)
  return true
end

function actions.tell_all(action)
  if not action.waiters then return end
  local remaining = {}
  for _, waiter in ipairs(action.waiters) do
    if not actions.tell(action, waiter) then push(remaining, waiter) end
  end
  action.waiters = remaining[1] and remaining
  actions.save(action)
end

function ops.wait(r)
  local action = actions.get(r.id)
  if action then actions.join(action, r) end
end

function ops.stop_action(o)
  return actions.stop(actions.get(o.id), 'cancelled', o.by .. ' cancelled it.')
end

-- Returns the state that stood in the way, if any.
function ops.resolve(o)
  local action = actions.get(o.id)
  if action.state ~= 'unknown' then return action.state end
  action.carrier = nil
  if o.retry then return actions.reopen(action, o.by) end
  action.doubt = nil
  actions.finish(action, o, {by = o.by})
end

-- A job may call back before its start has been reported.
function ops.complete_job(o)
  local action = actions.get(o.id)
  if actions.has_ended(action) or not action.first_intent then return false end
  action.doubt = true
  actions.finish(action, o, {by = 'callback'})
  return true
end

-- `steps` are compensations, in order. Each waits until the one before has succeeded.
function ops.roll_back(o)
  local previous
  for _, step in ipairs(o.steps) do
    local earlier = actions.get(step.id)
    if earlier and not (actions.has_ended(earlier) and not earlier.effect and not earlier.doubt) then
      previous = not actions.has_ended(earlier) and earlier or previous
    else
      local original = actions.get(step.undoes)
      local action = actions.new(step.id, original, step)
      action.spent = actions.spend(action, 1)
      actions.publish(action, {by = o.by})
      if previous then
        previous.next_undo = action.id
        actions.save(previous)
      else
        actions.wake(action)
      end
      previous = action
    end
  end
end

function actions.on_undone(action)
  if action.state == 'succeeded' then
    local original = actions.get(action.undoes)
    actions.change(original, 'rolled_back')
    actions.publish(original, {undone_by = action.id})
  end
  local following = action.next_undo and actions.get(action.next_undo)
  if following and action.state == 'succeeded' then
    if not actions.has_ended(following) then actions.wake(following) end
    return
  end
  while following do  -- a loop, since a long rollback would overflow the stack
    local step = following
    following, step.next_undo = step.next_undo and actions.get(step.next_undo), nil
    actions.stop(step, 'cancelled', 'The compensation before it did not succeed.')
  end
end

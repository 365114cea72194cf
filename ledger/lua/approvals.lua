-- Waiting for people. An approval binds to the action's arguments, which never change after
-- admission, and to the fingerprint of the tool's definition.

-- Decided cards to update. They are not owed, as a stale card changes nothing.
each_batch(function() out.cards = {} end)

function ops.ask_approval(o)
  local action = actions.held(o)
  if not action then return end
  actions.release(action)
  action.approval, action.approved = o.approval, nil
  action.approval.given, action.approval.expires = {}, now + o.approval.lasts
  if o.channel then
    action.approval.card = notices.send(action, o.channel, o.message, {card = o.card})
  end
  actions.change(action, 'awaiting_approval')
  actions.rest(action, action.approval.expires, {approvers = o.approval.approvers})
end

function approvals.show(card, outcome)
  push(out.cards, {
    channel = card.target, card = card.card, sent = card.result, outcome = outcome, trace = card.trace,
  })
end

function approvals.withdraw(action, outcome)
  local card = action.approval.card and actions.get(action.approval.card)
  action.approval.card = nil
  if card and card.state == 'succeeded' then
    approvals.show(card, outcome)
  elseif card then
    card.outcome = outcome  -- shown once it has arrived, if it is on its way
    actions.stop(card, 'cancelled', 'The request was settled before its card went out.')
  end
end

-- The gateway has checked who `by` is, against the approval that it read at `fence`.
function ops.decide(o)
  local action = actions.get(o.id)
  if action.state ~= 'awaiting_approval' or action.fence ~= o.fence then return false end
  local approval = action.approval
  if now >= approval.expires then
    timers.action(action.id)
    return false
  end
  if not o.approve then
    approvals.withdraw(action, 'rejected by ' .. o.by)
    actions.finish(action, {state = 'rejected', code = 'rejected', message = o.message}, {by = o.by})
    return true
  end
  if position(approval.given, o.by) then return true end
  push(approval.given, o.by)
  actions.save(action)
  out.event('approval.given', action, {
    span = action.id, action_id = action.id, parent = action.parent,
    tool = action.kind == 'tool' and action.target or nil, detail = {by = o.by},
  })
  if #approval.given < approval.required then return true end
  approvals.withdraw(action, 'approved by ' .. table.concat(approval.given, ', '))
  if action.kind == 'confirm' then
    actions.finish(action, {state = 'succeeded', result = 'true'}, {by = o.by})
  else
    action.approved = approval.fingerprint
    actions.change(action, 'pending')
    actions.wake(action)
  end
  return true
end

-- Tells whether tasks outside one lane could start if a slot were free. Pending tasks count, since their lanes are not known.
--
-- args.now
-- args.lane
-- args.slotGates  those whose tasks could have the slot
-- args.anyDue     to count pending tasks and due gates too
--
-- Reply: found, if there are any
local function hasOthers(gate)
  local lanes = redis.call('ZRANGE', base .. 'gate:' .. gate, '0', '1')
  return #lanes == 2 or #lanes == 1 and lanes[1] ~= args.lane
end

if redis.call('EXISTS', asynq .. 'paused') == 1 then
  return {}
end
for gate in eachGate(args.slotGates) do
  if hasOthers(gate) then
    return {'found', true}
  end
end
if not args.anyDue then
  return {}
end
-- The lane stands at one gate, so two are enough to look at.
for _, gate in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', args.now, 'LIMIT', '0', '2')) do
  if hasOthers(gate) then
    return {'found', true}
  end
end
return {'found', redis.call('EXISTS', pending) == 1}

-- Saves or reads the checkpoint of a running task. It is a field of the task's own
-- hash, so it goes wherever asynq moves the task, and is deleted with it.
--
-- args.id
-- args.attempt  the one that started it
-- args.data     the checkpoint to save. Leave it out to read
--
-- Reply: held, if that attempt still has the task; and data, the checkpoint that was read
if not stillHas(args.attempt, args.id) then
  return {}
elseif args.data then
  redis.call('HSET', tasks .. args.id, 'sluice_checkpoint', args.data)
  local expiry = redis.call('HGET', tasks .. args.id, 'sluice_expiry')
  if expiry then -- it has started in time, and its work would be lost
    redis.call('HSET', tasks .. args.id, 'sluice_expiry', withoutExpire(expiry))
  end
  return {'held', true}
end
return {'held', true, 'data', redis.call('HGET', tasks .. args.id, 'sluice_checkpoint')}

-- Moves an active task to asynq's archive.
--
-- args.id
-- args.message  with its last error
-- args.reason   that error, for its batch or schedule
-- and those of archiveTask in ending.lua
--
-- Reply: OK, or the error NOT FOUND if the task is not active
noteEnd(args.id, 'failed', args.reason)
if redis.call('LREM', asynq .. 'active', '0', args.id) == 0 then
  return redis.error_reply('NOT FOUND')
end
redis.call('ZREM', asynq .. 'lease', args.id)
archiveTask(args.id, args.message, args.reason)
return redis.status_reply('OK')

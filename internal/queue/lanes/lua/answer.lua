-- Notes that a task's call was answered. That stays true even if the attempt has lost the task.
--
-- args.id
-- args.result         the reply to keep, or ''
-- args.callbackReply  see ../../lua/notice.lua; or ''
--
-- Reply: 1
local key = tasks .. args.id
if redis.call('EXISTS', key) == 1 then
  redis.call('HSET', key, 'sluice_call', 'answered')
  if args.result ~= '' then
    redis.call('HSET', key, 'result', args.result)
  end
  if args.callbackReply ~= '' then
    redis.call('HSET', key, 'sluice_callback_reply', args.callbackReply)
  end
end
return 1

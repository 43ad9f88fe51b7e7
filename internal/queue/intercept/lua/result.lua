-- Writes a handler's result as asynq does, but also while Redis is full.
--
-- args.id
-- args.result
-- args.callbackReply  see ../../lua/notice.lua; or ''
--
-- Reply: 1
redis.call('HSET', tasks .. args.id, 'result', args.result)
if args.callbackReply ~= '' then
  redis.call('HSET', tasks .. args.id, 'sluice_callback_reply', args.callbackReply)
end
return 1

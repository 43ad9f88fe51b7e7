-- Notes how a schedule's latest run stands, where neither its task nor its batch would tell for long.
--
-- args.schedule  its name
-- args.run       the ID of the task or batch. Nothing is noted of any but the latest
-- args.state
-- args.reason    why it failed, or ''
--
-- Reply: 1
local record = base .. 'schedule:' .. args.schedule
if redis.call('HGET', record, 'run') == args.run then
  noteRun(record, args.run, args.state, args.reason)
end
return 1

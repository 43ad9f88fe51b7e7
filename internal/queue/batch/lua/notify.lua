-- Gives a batch the task to enqueue at its end, or at once if it has ended. The first that it is given stands.
--
-- args.batch  its ID
-- and those of keepNotice in notice.lua
--
-- Reply: 1, or nil if there is no such batch
local b = batchKeys(args.batch)
if redis.call('EXISTS', b.record) == 0 then
  return nil
end
keepNotice(b.record)
if redis.call('HEXISTS', b.record, 'ended') == 1 then
  sendNotice(b.record, summariseBatch(b))
end
return 1

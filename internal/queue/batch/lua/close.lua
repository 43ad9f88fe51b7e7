-- Stops a batch from growing. A batch that has ended stays as it is.
--
-- args.batch       its ID
-- args.how         "sealed" to let its tasks run, or "cancelled"
-- args.inputError  why it gets no more tasks, if its input has failed
--
-- Reply: 1, or nil if there is no such batch
local b = batchKeys(args.batch)
if redis.call('EXISTS', b.record) == 0 then
  return nil
end
if redis.call('HEXISTS', b.record, 'ended') == 0 then
  if redis.call('HSET', b.record, args.how, '1') == 1 and args.inputError then
    redis.call('HSET', b.record, 'input_error', args.inputError)
  end
  endBatchIfDone(b)
end
return 1

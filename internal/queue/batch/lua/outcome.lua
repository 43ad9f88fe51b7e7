-- Counts the outcome of a batch's task, just before asynq writes it.
--
-- args.id       the task's ID
-- args.outcome  "done" or "failed"
-- args.reason   why it failed
--
-- Reply: 1
local b, index = batchOf(args.id)
if b then
  recordOutcome(b, index, args.outcome, args.reason)
end
return 1

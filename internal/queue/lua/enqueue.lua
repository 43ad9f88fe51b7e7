-- Enqueues one task.
--
-- args.now, args.safetyNet  see put.lua
-- args.tasks                one task; see putTask in put.lua
--
-- Reply: the task's state, "duplicate" or "conflict"
return putTask(args.tasks[1])

-- Enqueues tasks.
--
-- args.now, args.safetyNet  see put.lua
-- args.tasks                see putTask in put.lua
--
-- Reply: for each task its state, "duplicate" or "conflict"
local states = {}
for i, task in ipairs(args.tasks) do
  states[i] = putTask(task)
end
return states

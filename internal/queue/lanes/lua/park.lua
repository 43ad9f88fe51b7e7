-- Moves a task that was started back to a lane, leaving its message untouched.
--
-- args.now
-- args.attempt        the one that started it
-- args.earliestRunAt  see parking.lua
-- args.hold           what its next start has to wait for, if anything; see Hold in ../../wait.go
-- and the fields of a parking, as in parking.lua
--
-- Reply: 1, or 0 if that attempt no longer has the task, as when this call was sent before
if not undoStart(args.id, args.attempt, args.hold) then
  return 0
end
park(args)
return 1

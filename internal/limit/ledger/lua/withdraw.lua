-- Notes that a party no longer waits for urgent room or for a concurrency slot, so that none is held for it.
--
-- Arguments:
--   party, rank  its name and rank
--
-- Reply: 1
local party = {name = args.party, rank = numberArg('rank')}
if party.rank == URGENT and stored.urgent then
  loadUrgent(party, {})
  saveUrgent()
elseif party.rank == ORDINARY and stored.slotLine then
  slotLine.load(party)
  slotLine.save()
else
  return 1
end
announce()
save()
return 1

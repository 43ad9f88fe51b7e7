-- Leaves a call out of what the API is taken to have accepted, because it was refused for a reason of its key's own.
--
-- Arguments:
--   cost   the call's tokens
if adapt then
  discount(numberArg('cost'))
  save()
end
return 0

-- Lifts what the API asked for: its pause and its caps.
--
-- Reply: 1
if stored.m then
  pause, caps = nil, {}
  announce()
  save()
end
return 1

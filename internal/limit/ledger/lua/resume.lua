-- Lifts what the API asked for: its pause, its caps, its spent routes, and a breaker that its refusals opened.
--
-- Reply: 1
if stored.m then
  pause, caps, routes = nil, {}, nil
  if breaker and breaker.refusing == 1 then
    breaker = nil
  end
  announce()
  save()
end
return 1

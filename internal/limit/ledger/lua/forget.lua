-- Forgets what was learnt of the API: its rate, its breaker and its words.
--
-- Reply: 1
if adapt or breaker or stored.words then
  adapt, breaker = nil, nil
  put('words', nil)
  announce()
  save()
end
return 1

-- forgetCall notes that an attempt's call was not carried out. See ../call.go.
local function forgetCall(id, attempt)
  if redis.call('HGET', tasks .. id, 'sluice_call') == '@' .. attempt then
    redis.call('HDEL', tasks .. id, 'sluice_call')
  end
end


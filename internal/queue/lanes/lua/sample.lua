-- Gives some of the tasks that wait at a gate, from all over its lanes, to pick a probe from. It claims and changes nothing.
--
-- args.gate
-- args.limit   the gate's, as Redis counts it
--
-- Reply: the fields of Sample in ../sample.go
local MOST = 8
local gateKey, bytesLeft = base .. 'gate:' .. args.gate, 1024 * 1024

local function add(list, lane, ids)
  for _, id in ipairs(bytesLeft > 0 and ids or {}) do
    local record, state, message, mark = readTask(id)
    if state == 'scheduled' and laneOf(mark) == lane and bytesLeft > 0 then
      list[#list + 1], bytesLeft = record, bytesLeft - #message
    end
  end
end

local newest, random, ofTypes = {}, {}, {}
if redis.call('ZCARD', gateKey) == 1 then
  local lane = first(gateKey)
  add(newest, lane, redis.call('ZRANGE', base .. 'lane:' .. lane, '-1', '-1'))
else
  for _, lane in ipairs(redis.call('ZREVRANGE', base .. 'oldest:' .. args.limit, '0', '63')) do
    if #newest < MOST and redis.call('ZSCORE', gateKey, lane) then
      add(newest, lane, redis.call('ZRANGE', base .. 'lane:' .. lane, '0', '0'))
    end
  end
end
local lanes = redis.call('ZRANDMEMBER', gateKey, MOST)
for _, lane in ipairs(lanes) do
  add(random, lane, redis.call('ZRANDMEMBER', base .. 'lane:' .. lane, math.ceil(2 * MOST / #lanes)))
end
for _, id in ipairs(redis.call('HVALS', base .. 'latest')) do
  local lane = laneOf(redis.call('HGET', tasks .. id, 'sluice'))
  if lane and redis.call('ZSCORE', gateKey, lane) then
    add(ofTypes, lane, {id})
  end
end
return {'ofTypes', ofTypes, 'newest', newest, 'random', random}

-- Reads a batch's counts, and the keys that it waits for.
--
-- args.batch  its ID
--
-- Reply: the fields of State in ../read.go, or nil if there is no such batch
local b = batchKeys(args.batch)
local total, done, failed, dropped, sealed, cancelled, ended, created, unknown, skipped =
  unpack(redis.call('HMGET', b.record, 'total', 'done', 'failed', 'dropped', 'sealed', 'cancelled', 'ended', 'created', 'unknown', 'skipped'))
if not total then
  return nil
end

local function reply(running, gates)
  return {
    'total', total, 'done', done, 'failed', failed, 'dropped', dropped, 'unknown', unknown, 'skipped', skipped, 'running', running,
    'sealed', sealed, 'cancelled', cancelled, 'ended', ended, 'created', created, 'gates', gates,
  }
end
if ended then
  return reply(0, {})
end

local running = 0
local prefix = batchTaskID(b, '')
for _, id in ipairs(redis.call('LRANGE', asynq .. 'active', '0', '-1')) do
  local index = string.sub(id, 1, #prefix) == prefix and string.match(string.sub(id, #prefix + 1), '^%d+$')
  if index and tonumber(index) < tonumber(total) and redis.call('GETBIT', b.counted, index) == 0 then
    running = running + 1
  end
end

local gates = {}
for _, lane in ipairs(redis.call('ZREVRANGE', b.lanes, '0', '3')) do
  for _, gate in ipairs(decodeLane(lane).gates) do
    if gate.limit ~= '' and redis.call('ZSCORE', base .. 'depth:' .. gate.limit, gate.key) then
      table.insert(gates, gate.name)
    end
  end
end
return reply(running, gates)

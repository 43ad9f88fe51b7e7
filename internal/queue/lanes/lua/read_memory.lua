-- readMemory gives the bytes that the queue's node uses, and the most that it may, where 0 is no limit. Either is nil if it does not tell.
local function readMemory()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then
    return nil, nil
  end
  return string.match(info, 'used_memory:(%d+)'), string.match(info, 'maxmemory:(%d+)')
end


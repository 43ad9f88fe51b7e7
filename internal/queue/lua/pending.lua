-- Takes tasks out of the middle of the pending list.
--
-- Redis can only find or remove an element of a list by walking it. So one walk also finds the task's newer neighbours,
-- each is blanked where it stands, and a last walk removes the blanks. Indexes count from the old end, which no enqueue moves.
local blanking = {indexes = {}, walks = 0, count = 0, isNearNewEnd = false}

-- blankPending tells whether the task was in the list. It gives nil, and does nothing, once a script has walked enough.
local function blankPending(id)
  local NEIGHBOURS, MOST_WALKS = 2000, 4
  if not blanking.indexes[id] then
    if blanking.walks == MOST_WALKS then
      return nil
    end
    blanking.walks = blanking.walks + 1
    local position = redis.call('LPOS', pending, id, 'RANK', '-1', 'MAXLEN', NEIGHBOURS) or redis.call('LPOS', pending, id)
    if not position then
      return false
    end
    local from, length = math.max(position - NEIGHBOURS, 0), redis.call('LLEN', pending)
    for i, neighbour in ipairs(redis.call('LRANGE', pending, from, position)) do
      blanking.indexes[neighbour] = from + i - 1 - length
    end
    blanking.isNearNewEnd = position < length / 2
  end
  redis.call('LSET', pending, string.format('%d', blanking.indexes[id]), '')
  blanking.count = blanking.count + 1
  return true
end

-- removeBlanks has to follow blankPending in the same script.
local function removeBlanks()
  if blanking.count > 0 then
    redis.call('LREM', pending, blanking.isNearNewEnd and blanking.count or -blanking.count, '')
  end
end


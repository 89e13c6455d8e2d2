-- What each verb does to one lane. local_lanes.py holds the same rules for one process.

local function claimable(lane)
  local door = lane.doors[1]
  return not lane.holder and (door and door.turns_ahead or lane.turns) > 0
end

-- Adds turn tickets at the head, or takes them from it.
local function shift(lane, turns)
  lane.turns = lane.turns + turns
  for i = 1, #lane.doors do
    lane.doors[i].turns_ahead = lane.doors[i].turns_ahead + turns
  end
end

local function held_by(lane, token)
  return lane.holder and lane.token == token
end

local function position_of(lane, token)
  for position, door in ipairs(lane.doors) do
    if door.token == token then return position end
  end
end

local function extend(lane)
  lane.held_until = now + lease
  if lane.holder == "turn" then lane.intake_until = lane.held_until end
end

local function lapse(lane)
  if lane.holder == "turn" then shift(lane, 1) end
  lane.holder = false
end

local function expire(lane)
  if lane.holder and lane.held_until <= now then lapse(lane) end
  for position = #lane.doors, 1, -1 do
    if lane.doors[position].expires_at <= now then table.remove(lane.doors, position) end
  end
end

local verbs = {}

function verbs.wake(lane, _, _, route)
  if not lane.listed then lane.route = route end
  lane.turns = lane.turns + 1
  lane.intake_until = now + lease
end

function verbs.revive(lane, _, _, route)
  if not lane.listed then lane.route = route end
  if lane.turns == 0 and lane.holder ~= "turn" then lane.turns = 1 end
end

-- For a lane just popped from its queue, which a door may have taken since it was listed.
function verbs.lease(lane, token)
  lane.listed = false
  if not claimable(lane) then return false end
  shift(lane, -1)
  lane.holder, lane.token = "turn", token
  extend(lane)
  return true
end

function verbs.hand_back(lane, token)
  if held_by(lane, token) then lapse(lane) end
end

function verbs.renew(lane, token)
  if not held_by(lane, token) then return false end
  extend(lane)
  return true
end

function verbs.release(lane, token, more, route)
  if lane.route == "" then lane.route = route end
  if more and lane.turns == 0 then lane.turns = 1 end
  if held_by(lane, token) then
    if lane.holder == "turn" then lane.intake_until = lane.turns > 0 and now + lease or 0 end
    lane.holder = false
  else
    local position = position_of(lane, token)
    if position then table.remove(lane.doors, position) end
  end
end

function verbs.enter(lane, token, room)
  if verbs.renew(lane, token) then return "held" end
  local position = position_of(lane, token)
  local door = position and lane.doors[position] or { token = token, turns_ahead = lane.turns }
  local first = #lane.doors == 0 or position == 1
  if first and not lane.holder and (door.turns_ahead == 0 or lane.intake_until <= now) then
    table.remove(lane.doors, 1)
    lane.holder, lane.token = "door", token
    extend(lane)
    return "held"
  end
  if not position then
    if #lane.doors >= room then return "full" end
    table.insert(lane.doors, door)
  end
  door.expires_at = now + lease
  return "waiting"
end

function verbs.inspect(lane)
  return { lane.holder, lane.turns, #lane.doors, lane.intake_until > now }
end

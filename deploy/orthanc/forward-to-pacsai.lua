-- Sends each new radiograph to the modality named "pacsai", which decides whether it is a frontal chest.
function OnStoredInstance(instanceId, tags, metadata, origin)
  if (tags.Modality == 'CR' or tags.Modality == 'DX') and origin.RemoteAet ~= 'PACSAI' then
    local job = {Resources = {instanceId}, Asynchronous = true}
    RestApiPost('/modalities/pacsai/store', DumpJson(job, true))
  end
end

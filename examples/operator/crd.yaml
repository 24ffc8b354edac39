apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.belay.example.com
spec:
  group: belay.example.com
  scope: Cluster
  names: {kind: NodePool, plural: nodepools}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Instances, type: integer, jsonPath: .status.instances}
        - {name: Error, type: string, jsonPath: .status.lastError.reason}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63, pattern: "^[a-z0-9-]+$"} # what EKS allows too
            spec:
              type: object
              required: [nodeRole, subnets, size]
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: the spec can't be changed}
              properties:
                nodeRole: {type: string, minLength: 1}
                subnets: {type: array, minItems: 1, items: {type: string}}
                instanceTypes: {type: array, minItems: 1, items: {type: string}}
                size: {type: integer, format: int32, minimum: 1}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Creating, Ready, RollingBack, Failed]}
                instances: {type: integer}
                failure:
                  type: object
                  properties: {reason: {type: string}, message: {type: string}}
                lastError:
                  type: object
                  properties: {reason: {type: string}, message: {type: string}}

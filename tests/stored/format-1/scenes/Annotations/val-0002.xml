<annotation>
  <object>
    <type>robndbox</type>
    <name>bushing</name>
    <robndbox><cx>57.429</cx><cy>44.509</cy><w>61.482</w><h>25.617</h><angle>0.80847</angle></robndbox>
  </object>
</annotation>
